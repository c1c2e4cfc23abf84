// As much of Arduino as the library uses, so that it builds for the host.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include <string>

#define PROGMEM
#define pgm_read_byte(address) (*(address))
#define WDTO_1S 0
inline void wdt_enable(int) {}
inline void wdt_disable() {}
inline void wdt_reset() {}

uint32_t millis();

struct Stream {
  std::string in, out;
  size_t taken = 0;
  int available() { return in.size() - taken; }
  int read() { return uint8_t(in[taken++]); }
  void write(uint8_t byte) { out += char(byte); }
  void write(const uint8_t *bytes, size_t count) { out.append(bytes, bytes + count); }
};
