// Time proportioning, for a relay or an SSR: on for a share of each window. qloop_board/window.py explains it.
#ifndef QLOOP_WINDOW_H
#define QLOOP_WINDOW_H

#include "QloopPins.h"

namespace qloop {

class Window {
 public:
  // Times are milliseconds. `idle` is the pin's level when it is off.
  constexpr Window(uint8_t pin, bool idle, int32_t length, int32_t minOn, int32_t minOff)
      : pin_(pin), idle_(idle), length_(length), minOn_(minOn), minOff_(minOff > CYCLE ? minOff : CYCLE) {}

  void begin(float) {
    startOutput(pin_, idle_);
    accounted_ = millis();
  }

  // `halt` ends a pulse whatever its age.
  void write(float share, bool halt) {
    account();
    const int32_t quota = share * length_ + 0.5f;
    due_ += lround(float(quota - quota_) * left_ / length_);
    quota_ = quota;
    if (halt) due_ = 0;
    if (halt && on_) flip();
    tend();
  }

  void tend() {
    account();
    const bool full = quota_ >= length_;
    if (full) due_ = left_;
    if (!quota_ && (due_ > 0 || (!on_ && held_ >= length_ + minOff_))) due_ = 0;
    const bool worthwhile = !pulsed_ && due_ >= minOn_ && due_ >= CYCLE;
    if (on_ ? due_ <= 0 && held_ >= minOn_ : (full || worthwhile) && held_ >= minOff_) flip();
  }

 private:
  static const int32_t CYCLE = 20;         // of the mains; a zero-cross SSR cannot follow a shorter pulse or gap
  static const int32_t LONG = 0x20000000;  // longer than any wait

  void account() {
    const uint32_t elapsed = millis() - accounted_;
    accounted_ += elapsed;
    if (on_) due_ -= elapsed;
    if (held_ < LONG) held_ += elapsed;
    for (left_ -= elapsed; left_ <= 0; left_ += length_) due_ += quota_, pulsed_ = on_;
  }

  void flip() {
    on_ = !on_, pulsed_ = true, held_ = 0;
    digitalWrite(pin_, on_ != idle_ ? HIGH : LOW);
  }

  const uint8_t pin_;
  const bool idle_;
  const int32_t length_, minOn_, minOff_;
  int32_t quota_ = 0, due_ = 0, left_ = 0, held_ = 0;
  uint32_t accounted_ = 0;
  bool on_ = false, pulsed_ = false;
};

}  // namespace qloop

#endif
