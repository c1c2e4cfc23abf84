// The CRC and the numbers of the wire protocol. The C library's conversions would take 3 KB more of flash.
#ifndef QLOOP_TEXT_H
#define QLOOP_TEXT_H

#include <math.h>
#include <stdint.h>

namespace qloop {

inline uint16_t crc16(const char *bytes, uint8_t length) {
  uint16_t crc = 0xFFFF;
  while (length--) {
    uint8_t mixed = (crc >> 8) ^ uint8_t(*bytes++);
    mixed ^= mixed >> 4;
    crc = (crc << 8) ^ (uint16_t(mixed) << 12) ^ (uint16_t(mixed) << 5) ^ mixed;
  }
  return crc;
}

inline bool isDecimal(char byte) { return byte >= '0' && byte <= '9'; }
inline bool endsField(char byte) { return byte == ' ' || !byte; }

// -1 unless they are all lower-case hex digits.
inline int32_t parseHex(const char *text, uint8_t digits) {
  int32_t value = 0;
  for (; digits--; text++) {
    if (!isDecimal(*text) && (*text < 'a' || *text > 'f')) return -1;
    value = value << 4 | (isDecimal(*text) ? *text - '0' : *text - 'a' + 10);
  }
  return value;
}

// Each parser moves `text` from the byte before a field to the byte after it. This one gives -1 on failure.
inline int32_t parseWhole(const char *&text, int32_t most) {
  if (!*text || !isDecimal(*++text)) return -1;
  int32_t value = 0;
  while (isDecimal(*text) && value <= most) value = value * 10 + (*text++ - '0');
  return value <= most && endsField(*text) ? value : -1;
}

// Powers of ten up to 1e10 are exact in a float, so everyday values are rounded only once.
inline float timesTenTo(float value, int exponent) {
  while (exponent) {
    int part = exponent > 10 ? 10 : exponent < -10 ? -10 : exponent;
    float power = 1;
    for (int i = part < 0 ? -part : part; i; i--) power *= 10;
    value = part < 0 ? value / power : value * power;
    exponent -= part;
  }
  return value;
}

inline bool parseSign(const char *&text) { return (*text == '-' || *text == '+') && *text++ == '-'; }

inline bool parseNumber(const char *&text, float &value) {
  bool negative = parseSign(++text), point = false, any = false;
  uint32_t digits = 0;
  int exponent = 0;
  for (; isDecimal(*text) || (*text == '.' && !point); text++) {
    if (*text == '.') {
      point = true;
      continue;
    }
    any = true;
    if (digits < 100000000) digits = digits * 10 + (*text - '0');
    else exponent++;
    exponent -= point;
  }
  if (*text == 'e') {
    bool down = parseSign(++text);
    int shift = 0;
    any = any && isDecimal(*text);
    for (; isDecimal(*text); text++) shift = shift < 200 ? shift * 10 + (*text - '0') : shift;
    exponent += down ? -shift : shift;
  }
  value = timesTenTo(negative ? -float(digits) : float(digits), exponent);
  return any && endsField(*text);
}

// Exactly `count` digits, by subtraction: an AVR takes 40 microseconds to divide.
inline void formatDigits(uint32_t value, char *text, uint8_t count) {
  for (; count; count--) {
    uint32_t unit = 1;
    for (uint8_t i = 1; i < count; i++) unit *= 10;
    char digit = '0';
    for (; value >= unit; value -= unit) digit++;
    *text++ = digit;
  }
}

// As printf's %.6g: at most 12 bytes, with no terminator. Returns how many.
inline uint8_t formatNumber(float value, char *text) {
  char *end = text;
  if (value < 0) *end++ = '-';
  value = fabs(value);
  if (isnan(value) || isinf(value)) {
    *end++ = isnan(value) ? 'n' : 'i';
    *end++ = isnan(value) ? 'a' : 'n';
    *end++ = isnan(value) ? 'n' : 'f';
    return end - text;
  }
  int exponent = 0;
  uint32_t scaled = 0;
  if (value != 0) {
    frexp(value, &exponent);
    exponent = ((exponent - 1) * 77 >> 8) - 1;  // 77/256 is log10(2); this is never too high
    while ((scaled = timesTenTo(value, 5 - exponent) + 0.5f) > 999999) exponent++;
  }
  char digits[6];
  formatDigits(scaled, digits, 6);
  int last = 5;
  while (last > 0 && digits[last] == '0') last--;
  bool plain = exponent >= -4 && exponent < 6;
  int units = plain ? exponent : 0;  // the index of the digit before the point
  for (int i = units < 0 ? units : 0; i <= last || i <= units; i++) {
    if (i == units + 1) *end++ = '.';
    *end++ = i < 0 ? '0' : digits[i];
  }
  if (!plain) {
    *end++ = 'e';
    *end++ = exponent < 0 ? '-' : '+';
    formatDigits(exponent < 0 ? -exponent : exponent, end, 2);
    end += 2;
  }
  return end - text;
}

}  // namespace qloop

#endif
