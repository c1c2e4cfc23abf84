// A hobby servo: a pulse every 20 ms, of `first` microseconds at share 0 and `last` at share 1.
#ifndef QLOOP_SERVO_H
#define QLOOP_SERVO_H

#include "QloopPins.h"

#if defined(__AVR__) && defined(ICR1)
#define QLOOP_TIMER1  // it makes the pulses, so no interrupt can stretch one
#elif !defined(ARDUINO_ARCH_ESP32)
#include <Servo.h>
#endif

namespace qloop {

class HobbyServo {
 public:
  HobbyServo(uint8_t pin, uint16_t first, uint16_t last) : pin_(pin), first_(first), last_(last) {}

  void begin(float share) {
    startOutput(pin_, false);
#if defined(QLOOP_TIMER1)
    TCCR1B = 0;
    TCCR1A = (TCCR1A & 0xF0) | _BV(WGM11) | _BV(onA() ? COM1A1 : COM1B1);
    TCCR1B = _BV(WGM13) | _BV(WGM12);  // fast PWM up to ICR1
    ICR1 = F_CPU / 8 / 50 - 1;
    TCCR1B |= _BV(CS11);  // at an eighth of the clock
#elif defined(ARDUINO_ARCH_ESP32) && ESP_ARDUINO_VERSION_MAJOR >= 3
    ledcAttach(channel_ = pin_, 50, 14);
#elif defined(ARDUINO_ARCH_ESP32)
    static uint8_t taken;  // analogWrite takes channels from the top
    ledcSetup(channel_ = taken++, 50, 14);
    ledcAttachPin(pin_, channel_);
#else
    servo_.attach(pin_, 400, 2600);
#endif
    write(share);
  }

  void write(float share) {
    const float microseconds = first_ + share * (last_ - first_);
#if defined(QLOOP_TIMER1)
    (onA() ? OCR1A : OCR1B) = microseconds * (F_CPU / 8e6f) - 0.5f;  // a pulse is one count longer
#elif defined(ARDUINO_ARCH_ESP32)
    ledcWrite(channel_, microseconds * (16384 / 20000.0f) + 0.5f);
#else
    servo_.writeMicroseconds(microseconds + 0.5f);
#endif
  }

 private:
  const uint8_t pin_;
  const int first_, last_;
#if defined(QLOOP_TIMER1)
  bool onA() const { return digitalPinToTimer(pin_) == TIMER1A; }
#elif defined(ARDUINO_ARCH_ESP32)
  uint8_t channel_;
#else
  Servo servo_;
#endif
};

}  // namespace qloop

#endif
