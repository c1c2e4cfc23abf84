// A quadrature encoder, in counts since boot: four to a line, and rising when A leads B.
#ifndef QLOOP_ENCODER_H
#define QLOOP_ENCODER_H

#include "QloopPins.h"

namespace qloop {

class Encoder {
 public:
  // The speed is worked out every `span` milliseconds, or never if that is 0.
  constexpr Encoder(uint8_t a, uint8_t b, uint16_t span) : a_(a), b_(b), span_(span) {}

  // `handler` must call edge().
  void begin(void (*handler)()) {
    a_.listen(handler);
    b_.listen(handler);
    delay(1);  // for the pull-ups to lift the lines
    phase_ = phase();
    started_ = true;
  }

  QLOOP_INLINE void edge() {
    if (!started_) return;
    const uint8_t steps = (phase() - phase_) & 3;
    if (!steps) return;
    phase_ += steps;
    if (steps != 2) direction_ = 2 - steps;  // two steps at once are taken to go the way of the last
    count_ = count_ + (steps == 2 ? 2 * direction_ : direction_);
    if (span_) moved_ = micros();
  }

  // Counts between two edges, over the time between them: exact at low speeds as well as high.
  void tend() {
    if (!span_ || uint16_t(millis() - timed_) < span_) return;
    timed_ = millis();
    noInterrupts();
    const uint32_t count = count_, moved = moved_;
    interrupts();
    if (count != countThen_) {
      speed_ = int32_t(count - countThen_) * 1e6f / (moved - movedThen_);
      countThen_ = count, movedThen_ = moved;
      return;
    }
    const uint32_t still = micros() - movedThen_;
    if (fabs(speed_) * still > 1e6f) speed_ = (speed_ < 0 ? -1e6f : 1e6f) / still;  // else an edge would have come
    if (still > STOPPED) speed_ = 0, movedThen_ += still - STOPPED;
  }

  // A loose encoder looks like one at rest. So it reads NAN, until it moves, once its motor has pushed for
  // `patience` milliseconds in vain. With one wire loose the count still goes to and fro by 1.
  void watch(bool pushed, uint32_t patience) {
    const uint16_t elapsed = uint16_t(millis()) - watched_;
    if (!elapsed) return;
    watched_ += elapsed;
    const uint32_t count = counted();
    if (count - anchor_ + 1 > 2) anchor_ = count, vain_ = 0;
    else if (pushed && vain_ < patience) vain_ += elapsed;
    lost_ = vain_ >= patience;
  }

  float read() const { return lost_ ? NAN : float(int32_t(counted())); }
  float speed() const { return lost_ ? NAN : speed_; }  // counts a second

  // The share of a turn, from 0 to 1, that is `start` at boot. `counts` is negative if they run backwards.
  float turn(float counts, float start) const {
    const float turns = fmod(read(), counts) / counts + start;
    return turns - floor(turns);
  }

 private:
  static const uint32_t STOPPED = 10000000;  // microseconds with no edge, far short of the clock's wrap

  // 0 to 3, as (A, B) goes through 00, 10, 11, 01.
  QLOOP_INLINE uint8_t phase() const { return (b_.high() ? 3 : 0) ^ a_.high(); }

  uint32_t counted() const {
    noInterrupts();
    const uint32_t count = count_;
    interrupts();
    return count;
  }

  Line a_, b_;
  const uint16_t span_;
  volatile uint32_t count_ = 0, moved_ = 0;
  uint32_t countThen_ = 0, movedThen_ = 0, anchor_ = 0, vain_ = 0;
  float speed_ = 0;
  uint16_t timed_ = 0, watched_ = 0;
  uint8_t phase_ = 0;
  int8_t direction_ = 0;
  volatile bool started_ = false;
  bool lost_ = false;
};

}  // namespace qloop

#endif
