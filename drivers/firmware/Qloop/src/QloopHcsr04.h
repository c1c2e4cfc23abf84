// An HC-SR04 range finder, in metres through air at 20 degrees Celsius. Interrupts time its echo.
#ifndef QLOOP_HCSR04_H
#define QLOOP_HCSR04_H

#include "QloopPins.h"

namespace qloop {

class Hcsr04 : public Latest {
 public:
  constexpr Hcsr04(uint8_t trigger, uint8_t echo) : trigger_(trigger), echo_(echo) {}

  // `handler` must call edge().
  void begin(void (*handler)()) {
    startOutput(trigger_, false);
    echo_.listen(handler);
  }

  QLOOP_INLINE void edge() {
    if (phase_ == SENT && echo_.high()) microseconds_ = micros(), phase_ = TIMING;
    else if (phase_ == TIMING && !echo_.high()) microseconds_ = micros() - microseconds_, phase_ = TIMED;
  }

  void tend() {
    if (phase_ == TIMED) {
      // It reads from 2 cm to 4 m. With no echo its pulse lasts 38 ms.
      keep(microseconds_ >= 100 && microseconds_ <= 25000 ? microseconds_ * (343e-6f / 2) : NAN);
      phase_ = IDLE;
    }
    if (uint16_t(millis() - sent_) <= 60) return;  // for the last burst to die away
    if (phase_ != IDLE) keep(NAN);
    sent_ = millis();
    phase_ = echo_.high() ? STUCK : SENT;
    digitalWrite(trigger_, HIGH);
    delayMicroseconds(12);
    digitalWrite(trigger_, LOW);
  }

 private:
  enum Phase : uint8_t { IDLE, STUCK, SENT, TIMING, TIMED };
  const uint8_t trigger_;
  Line echo_;
  volatile Phase phase_ = IDLE;
  volatile uint32_t microseconds_ = 0;
  uint16_t sent_ = 0;
};

}  // namespace qloop

#endif
