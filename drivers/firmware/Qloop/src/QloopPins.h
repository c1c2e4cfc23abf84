// Plain inputs and outputs, alike on every core.
//
// These and the other parts share their names and arguments with those of the MicroPython package. A sensor has
// begin() and read(), which gives NAN on failure. An actuator has begin(share) and write(share). A part that works
// in the background has tend(), to be called from loop().
#ifndef QLOOP_PINS_H
#define QLOOP_PINS_H

#include <Arduino.h>

#if defined(ARDUINO_ARCH_ESP32)
#include <driver/gpio.h>
#endif

#if defined(ARDUINO_ARCH_ESP32) || defined(ESP8266)
#define QLOOP_ESP
#define QLOOP_INTERRUPT IRAM_ATTR  // a handler must not be in flash
#else
#define QLOOP_INTERRUPT
#endif
#define QLOOP_INLINE __attribute__((always_inline))  // for what a handler calls

namespace qloop {

const uint8_t NO_PIN = 255;

// Drive a pin, without its ever showing the other level: an active-low relay would flick on.
inline void startOutput(uint8_t pin, bool high) {
#if defined(ARDUINO_ARCH_ESP32)
  gpio_set_level(gpio_num_t(pin), high);  // digitalWrite ignores a pin that is not yet an output
  pinMode(pin, OUTPUT);
#elif defined(ARDUINO_ARCH_RENESAS)  // pinMode clears the level
  R_IOPORT_PinCfg(nullptr, g_pin_cfg[pin].pin,
                  IOPORT_CFG_PORT_DIRECTION_OUTPUT | (high ? IOPORT_CFG_PORT_OUTPUT_HIGH : IOPORT_CFG_PORT_OUTPUT_LOW));
#elif defined(ARDUINO_ARCH_RP2040) && !defined(ARDUINO_ARCH_MBED)  // as it does here
  gpio_put(pin, high);
  gpio_set_dir(pin, GPIO_OUT);
  gpio_set_function(pin, GPIO_FUNC_SIO);
#else
  digitalWrite(pin, high ? HIGH : LOW);
  pinMode(pin, OUTPUT);
#if !defined(__AVR__)  // for cores whose pinMode forgets the level
  digitalWrite(pin, high ? HIGH : LOW);
#endif
#endif
}

inline void useExternalReference() {
#if defined(ARDUINO_ARCH_SAMD) || defined(ARDUINO_ARCH_RENESAS)
  analogReference(AR_EXTERNAL);
#elif defined(EXTERNAL) && !defined(QLOOP_ESP)
  analogReference(EXTERNAL);
#endif
}

#if defined(ARDUINO_ARCH_SAMD) || defined(ARDUINO_ARCH_RENESAS)
inline void useInternalReference() { analogReference(AR_INTERNAL); }
#elif defined(INTERNAL)
inline void useInternalReference() { analogReference(INTERNAL); }
#elif defined(INTERNAL1V1)  // a Mega
inline void useInternalReference() { analogReference(INTERNAL1V1); }
#endif

// The voltage as a share of the reference.
struct Analog {
#if defined(ARDUINO_ARCH_ESP32)
  static const uint8_t BITS = 12;  // the width that it is calibrated for
#else
  static const uint8_t BITS = 10;
#endif
  uint8_t pin, samples;

  void begin() const {
#if !defined(__AVR__) && !defined(ESP8266)
    analogReadResolution(BITS);
#endif
  }

  float read() const {
    long sum = 0;
#if defined(ARDUINO_ARCH_ESP32)  // its raw counts start near 140 mV, and their slope differs from chip to chip
    for (uint8_t i = 0; i < samples; i++) sum += analogReadMilliVolts(pin);
    return sum / (3300.0f * samples);
#else
    for (uint8_t i = 0; i < samples; i++) sum += analogRead(pin);
    return sum / (1024.0f * samples);
#endif
  }
};

// A thermistor in a divider, in degrees Celsius by the beta equation. `ratio` is the other resistor over R25.
struct Ntc {
  uint8_t pin, samples;
  float ratio, beta;
  bool highSide;

  void begin() const { Analog{pin, samples}.begin(); }

  float read() const {
    const int RAIL = 8;  // counts from either end that mean open or shorted; converters are off by up to 5
    const int counts = analogRead(pin) >> (Analog::BITS - 10);
    if (counts < RAIL || counts > 1023 - RAIL) return NAN;
    const float share = Analog{pin, samples}.read();
    const float across = highSide ? 1 - share : share;
    return 1 / (1 / 298.15f + log(ratio * across / (1 - across)) / beta) - 273.15f;
  }
};

struct Switch {
  uint8_t pin;
  bool pullUp;

  void begin() const { pinMode(pin, pullUp ? INPUT_PULLUP : INPUT); }
  float read() const { return digitalRead(pin) ? 1 : 0; }
};

struct Digital {
  uint8_t pin;

  void begin(float share) const { startOutput(pin, share >= 0.5f); }
  void write(float share) const { digitalWrite(pin, share >= 0.5f ? HIGH : LOW); }
};

class Pwm {
 public:
  constexpr Pwm(uint8_t pin) : pin(pin) {}

  void begin(float share) const {
    startOutput(pin, share >= 0.5f);
#if defined(ESP8266)
    analogWriteRange(255);  // older cores have 1023
#endif
  }

  void write(float share) const {
    const int duty = share * 255 + 0.5f;
#if defined(ARDUINO_ARCH_SAMD)  // its analogWrite(255) is low for one part in 256
    if (duty <= 0 || duty >= 255) return startOutput(pin, duty > 0);
#elif !defined(__AVR__)  // a timer may start at any duty, so it is not given the pin until it is needed
    timed_ |= duty > 0 && duty < 255;
    if (!timed_) return digitalWrite(pin, duty > 0 ? HIGH : LOW);
#endif
    analogWrite(pin, duty);
  }

  const uint8_t pin;

 private:
#if !defined(__AVR__)
  mutable bool timed_ = false;
#endif
};

// A pin for signals that last microseconds. It is pulled low or left to its pull-up resistor.
class Line {
 public:
  constexpr Line(uint8_t pin) : pin(pin) {}

#if defined(__AVR__) && defined(PINB)  // its digitalRead and pinMode take 4 microseconds each
  void begin() {
    input_ = portInputRegister(digitalPinToPort(pin));
    mask_ = digitalPinToBitMask(pin);
  }
  bool high() const { return *input_ & mask_; }
  void pull() const { input_[1] |= mask_; }  // the register of directions comes next
  void release() const { input_[1] &= ~mask_; }
#else
  QLOOP_INLINE bool high() const { return digitalRead(pin); }
#if defined(QLOOP_ESP)  // its pinMode is slow
  void begin() {
    pinMode(pin, OUTPUT_OPEN_DRAIN);
    release();
  }
  void pull() const { digitalWrite(pin, LOW); }
  void release() const { digitalWrite(pin, HIGH); }
#else
  void begin() { release(); }
  void pull() const { pinMode(pin, OUTPUT); }  // an output starts low
  void release() const { pinMode(pin, INPUT); }
#endif
#endif

  // Be an input with the internal pull-up, and call `handler` at every edge. On an AVR the sketch must also lead the
  // pin-change vectors to it.
  void listen(void (*handler)()) {
    pinMode(pin, INPUT_PULLUP);
#if defined(__AVR__) && defined(PINB)
    begin();
    if (digitalPinToInterrupt(pin) == NOT_AN_INTERRUPT) {
      *digitalPinToPCMSK(pin) |= _BV(digitalPinToPCMSKbit(pin));
      *digitalPinToPCICR(pin) |= _BV(digitalPinToPCICRbit(pin));
      return;
    }
#endif
    attachInterrupt(digitalPinToInterrupt(pin), handler, CHANGE);
  }

  const uint8_t pin;

 private:
#if defined(__AVR__) && defined(PINB)
  volatile uint8_t *input_ = nullptr;
  uint8_t mask_ = 0;
#endif
};

// The last result of a sensor that takes its time. Reading it costs nothing.
class Latest {
 public:
  float read() const { return age() > STALE ? NAN : value_; }

 protected:
  void keep(float value) {
    value_ = value;
    kept_ = millis();
  }
  uint32_t age() const { return millis() - kept_; }

 private:
  static const uint16_t STALE = 3000;  // milliseconds; the slowest part reports every 2000
  float value_ = NAN;
  uint32_t kept_ = 0;
};

}  // namespace qloop

#endif
