// The MAX6675 and MAX31855 thermocouple converters, in degrees Celsius. Several may share `sck` and `so`.
#ifndef QLOOP_THERMOCOUPLE_H
#define QLOOP_THERMOCOUPLE_H

#include "QloopPins.h"

namespace qloop {

// Selecting the chip aborts its conversion, so one that is asked too often repeats its last result for ever.
class Thermocouple : public Latest {
 public:
  constexpr Thermocouple(uint8_t sck, uint8_t cs, uint8_t so) : sck_(sck), cs_(cs), so_(so) {}

  void begin() {
    startOutput(cs_, true);
    startOutput(sck_, false);
    pinMode(so_, INPUT_PULLUP);  // a missing chip reads as all ones, which are faults
    keep(NAN);
  }

 protected:
  uint32_t fetch(uint8_t bits) const {
    uint32_t word = 0;
    digitalWrite(cs_, LOW);
    while (bits--) {
      delayMicroseconds(1);
      word = word << 1 | (digitalRead(so_) ? 1 : 0);
      digitalWrite(sck_, HIGH);
      delayMicroseconds(1);
      digitalWrite(sck_, LOW);  // this brings the next bit
    }
    digitalWrite(cs_, HIGH);
    return word;
  }

 private:
  const uint8_t sck_, cs_, so_;
};

struct Max6675 : Thermocouple {
  using Thermocouple::Thermocouple;

  void tend() {
    if (age() < 225) return;  // a conversion takes up to 220 ms
    // Bits 15 and 1 are always 0, and bit 2 means open. It shows either end of its scale for anything beyond.
    const uint16_t word = fetch(16), quarters = word >> 3;
    keep(word & 0x8006 || quarters == 0 || quarters == 4095 ? NAN : quarters * 0.25f);
  }
};

struct Max31855 : Thermocouple {
  using Thermocouple::Thermocouple;

  void tend() {
    if (age() < (isnan(read()) ? 205 : 103)) return;  // a conversion takes up to 100 ms, and the first 200
    // Bits 17 and 3 are always 0, and 16 and 0 to 2 are faults. A chip with no power gives all zeros.
    const uint32_t word = fetch(32);
    keep(word & 0x3000F || !word ? NAN : (int16_t(word >> 16) >> 2) * 0.25f);
  }
};

}  // namespace qloop

#endif
