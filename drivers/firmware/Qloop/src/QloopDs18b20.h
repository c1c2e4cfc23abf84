// A DS18B20 thermometer on a 1-Wire bus, in degrees Celsius. Each tend() moves one byte, in about 0.6 ms.
#ifndef QLOOP_DS18B20_H
#define QLOOP_DS18B20_H

#include "QloopPins.h"

namespace qloop {

class Ds18b20 : public Latest {
 public:
  // `rom` has the family code in its low byte. It is 0 for the only probe on its pin.
  constexpr Ds18b20(uint8_t pin, uint64_t rom) : line_(pin), rom_(rom) {}

  void begin() { line_.begin(); }

  void tend() {
    static const Ds18b20 *speaker;  // one probe at a time is in an exchange
    if (speaker != this && (speaker || uint16_t(millis() - since_) < pause_)) return;
    speaker = this;
    if (advance()) return;
    speaker = nullptr;
    step_ = 0;
    since_ = millis();
  }

 private:
  enum Command : uint8_t { CONFIGURE = 0x4E, CONVERT = 0x44, FETCH = 0xBE, MATCH_ROM = 0x55, SKIP_ROM = 0xCC };
  static const uint16_t CONVERSION = 760;  // milliseconds; it takes up to 750
  static const uint8_t TRIES = 3;          // at fetching one result, since long cables pick up noise
  static const uint8_t TWELVE_BITS = 0x7F;
  // Written to both alarm bytes, which a loss of power puts back. That tells a true 85 from the power-on value.
  static const uint8_t MARK = 0x71;

  // An exchange is a reset, the probe's address, a command and its data. False once it is over.
  bool advance() {
    uint8_t step = step_++;
    if (step == 0) return reset() || fail();
    if (step == 1) return exchange(rom_ ? MATCH_ROM : SKIP_ROM), true;
    if (rom_ && step < 10) return exchange(reinterpret_cast<const uint8_t *>(&rom_)[step - 2]), true;
    step -= rom_ ? 10 : 2;
    if (step == 0) {
      exchange(command_);
      return command_ != CONVERT || next(FETCH, CONVERSION);
    }
    if (command_ == CONFIGURE) {
      exchange(step < 3 ? MARK : TWELVE_BITS);
      return step < 3 || next(CONVERT, 0);
    }
    pad_[step - 1] = exchange(0xFF);
    return step < sizeof pad_ || conclude();
  }

  bool conclude() {
    uint8_t crc = 0;
    for (uint8_t byte : pad_) {
      crc ^= byte;
      for (uint8_t bit = 8; bit; bit--) crc = crc >> 1 ^ (crc & 1 ? 0x8C : 0);
    }
    if (crc || !pad_[4]) return fail();  // all zeros, from a shorted line, pass the CRC
    const int16_t sixteenths = uint16_t(pad_[1]) << 8 | pad_[0];
    const bool marked = pad_[2] == MARK && pad_[3] == MARK;
    const bool sound = sixteenths >= -55 * 16 && sixteenths <= 125 * 16 && (marked || sixteenths != 85 * 16);
    keep(sound ? sixteenths / 16.0f : NAN);
    return next(marked ? CONVERT : CONFIGURE, 0);
  }

  bool fail() {
    if (++failures_ < TRIES) return pause_ = 0, false;
    keep(NAN);
    return next(CONFIGURE, 100);
  }

  bool next(Command command, uint16_t pause) {
    command_ = command, pause_ = pause, failures_ = 0;
    return false;
  }

  // Whether a probe answered.
  bool reset() const {
    line_.pull();
    delayMicroseconds(490);
    noInterrupts();
    line_.release();
    delayMicroseconds(68);
    const bool present = !line_.high();
    interrupts();
    delayMicroseconds(420);
    return present && line_.high();
  }

  // Send a byte, low bit first, and return what was on the line: to read, send ones.
  uint8_t exchange(uint8_t byte) const {
    for (uint8_t bit = 8; bit; bit--) {
      noInterrupts();
      line_.pull();
      if (byte & 1) delayMicroseconds(3);
      else delayMicroseconds(63);
      line_.release();
      delayMicroseconds(7);  // a probe's answer holds for 15 microseconds from the pull
      const bool high = line_.high();
      interrupts();
      if (byte & 1) delayMicroseconds(55);
      byte = byte >> 1 | high << 7;
    }
    return byte;
  }

  Line line_;
  const uint64_t rom_;
  Command command_ = CONFIGURE;
  uint16_t since_ = 0, pause_ = 0;
  uint8_t step_ = 0, failures_ = 0, pad_[9] = {};
};

}  // namespace qloop

#endif
