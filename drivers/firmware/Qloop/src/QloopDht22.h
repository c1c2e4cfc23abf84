// A DHT22 (AM2302): degrees Celsius, and percent relative humidity. Its answer takes 6 ms in every 2 s.
#ifndef QLOOP_DHT22_H
#define QLOOP_DHT22_H

#include "QloopPins.h"

namespace qloop {

class Dht22 : public Latest {
 public:
  constexpr Dht22(uint8_t pin) : line_(pin) {}

  void begin() {
    line_.begin();
    keep(NAN);
  }

  void tend() {
    if (age() < pause_) return;
    pause_ = 2010;  // it measures at most every 2 s
    uint8_t bytes[5] = {};
    const bool heard = fetch(bytes) && uint8_t(bytes[0] + bytes[1] + bytes[2] + bytes[3]) == bytes[4];
    permille_ = uint16_t(bytes[0]) << 8 | bytes[1];
    const int tenths = ((bytes[2] & 0x7F) << 8 | bytes[3]) * (bytes[2] & 0x80 ? -1 : 1);
    const bool sound = heard && permille_ <= 1000 && tenths >= -400 && tenths <= 800;
    keep(sound && (permille_ || tenths) ? tenths / 10.0f : NAN);  // all zeros, until it has measured
  }

  float humidity() const { return isnan(read()) ? NAN : permille_ / 10.0f; }

 private:
  static const uint8_t PATIENCE = 220;  // microseconds; no level lasts over 200

  // After a greeting, each bit is a high pulse: 26 microseconds for 0 and 70 for 1.
  bool fetch(uint8_t *bytes) const {
    line_.pull();
    delayMicroseconds(1100);
    line_.release();
    delayMicroseconds(10);
    for (int8_t bit = -2; bit < 40; bit++) {
      if (bit > -2 && lasts(false) == PATIENCE) return false;
      const uint8_t width = lasts(true);
      if (width == PATIENCE) return false;
      if (bit >= 0) bytes[bit / 8] = bytes[bit / 8] << 1 | (width > 48);
    }
    return true;
  }

  uint8_t lasts(bool level) const {
    const uint32_t from = micros();
    uint32_t width = 0;
    while (line_.high() == level && width < PATIENCE) width = micros() - from;
    return width < PATIENCE ? width : PATIENCE;
  }

  Line line_;
  uint16_t pause_ = 1000, permille_ = 0;  // it needs a second after power comes
};

}  // namespace qloop

#endif
