// A motor on an H-bridge. Its share goes from -1 to 1, and at 0 it is not driven.
#ifndef QLOOP_BRIDGE_H
#define QLOOP_BRIDGE_H

#include "QloopPins.h"

namespace qloop {

class Bridge {
 public:
  // With no `enable` pin, the other two carry the PWM. With no `backward` pin, `forward` is the direction.
  constexpr Bridge(uint8_t enable, uint8_t forward, uint8_t backward)
      : enable_(enable), forward_(forward), backward_(backward) {}

  void begin(float) {
    if (enable_.pin != NO_PIN) enable_.begin(0);
    if (backward_.pin != NO_PIN) backward_.begin(0);
    forward_.begin(0);
  }

  // Whatever is to go off does so first.
  void write(float share) {
    Pwm &on = share > 0 ? forward_ : backward_, &off = share > 0 ? backward_ : forward_;
    if (enable_.pin == NO_PIN) {
      off.write(0);
      on.write(fabs(share));
    } else {
      if (share * share_ <= 0) enable_.write(0);
      if (off.pin != NO_PIN) digitalWrite(off.pin, LOW);
      if (on.pin != NO_PIN) digitalWrite(on.pin, share != 0 ? HIGH : LOW);
      enable_.write(fabs(share));
    }
    share_ = share;
  }

  float effort() const { return fabs(share_); }

 private:
  Pwm enable_, forward_, backward_;
  float share_ = 0;
};

}  // namespace qloop

#endif
