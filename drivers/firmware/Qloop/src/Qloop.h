// The board's end of qloop's wire protocol, version 1. It uses no heap.
#ifndef QLOOP_H
#define QLOOP_H

#include <Arduino.h>

namespace qloop {

// Values from low to high are accepted.
struct Actuator {
  float safe, low, high;
  bool on;  // kept by the board: the present value is not the safe one
};

// A maximum (sign 1) or minimum (-1) of the sensor with this index. One that waits arms once it is met.
struct Limit {
  int sensor;
  int8_t sign;
  float value, margin;
  bool waits;
  bool met;     // kept by the board
  float slack;  // kept by the board: how far pardon() has moved it out
};

typedef float (*Reader)(int sensor);  // NAN if the sensor failed; it should return within 0.2 s
typedef void (*Writer)(int actuator, float value);

// A sketch has one.
class Board {
 public:
  // `names` is in PROGMEM: the board's, then each sensor's, then each actuator's, with one space between.
  Board(const char *names, int sensorCount, Reader read, Actuator *actuators, int actuatorCount, Writer write);

  // Cut the outputs past these limits. A reading that is past by less than the margin is left to the host for
  // `patience` tenths of a second: it must see a crossing to learn to avoid it.
  void guard(Limit *limits, int count, uint16_t patience);

  // Call it first in setup(). It makes the outputs safe.
  void begin(Stream &stream);
  void begin();  // with no host

  // Call it from loop(). The first call starts the watchdog, which resets the board if calls stop for a second.
  void poll();

  void makeSafe();

  // Whether nothing has been switched on since makeSafe(). A writer that finds it true must not finish a pulse.
  bool halted() const { return !driven_; }

  // Let outputs push back against the limits that are now passed, as a warm fridge must cool. Each moves out to a
  // margin beyond its reading, and follows the reading back in.
  void pardon();

  // With no host, call tend() in place of poll(): it keeps the watchdog and the limits, and nothing expires.
  void tend();
  bool ready();                     // false while a limit is tripped, and once after one has cut the outputs
  void apply(const float *values);  // one for each actuator; the safe ones while a limit is tripped

 private:
  enum Refusal : uint8_t { NONE, BAD, BOOT, EXPIRED, LIMIT, RANGE };
  static const uint8_t LONGEST = 63;  // bytes of a line without its end

  void take(uint32_t now);
  Refusal answer(char kind, const char *fields);
  Refusal hello(const char *fields);
  Refusal name(const char *fields);
  Refusal readings(const char *fields);
  Refusal set(const char *fields, bool apply);

  void drive(int actuator, float value);
  void cut(Refusal fault);
  void watch(bool pardon);
  void disarm();
  bool tripped() const;

  void open(char kind);
  void put(char byte);
  void putHex(uint16_t value, uint8_t digits);
  void putWhole(uint32_t value);
  void putNumber(float value);
  void putWord(const char *words, int index);

  const char *names_;
  int sensorCount_, actuatorCount_, limitCount_ = 0;
  Reader read_;
  Writer write_;
  Actuator *actuators_;
  Limit *limits_ = nullptr;
  Stream *stream_ = nullptr;

  uint32_t bootId_ = 0;  // none until the first hello
  uint32_t heard_ = 0, watched_ = 0;
  uint16_t expiry_ = 0, patience_ = 0, past_ = 0, far_ = 0, requestCrc_ = 0;
  uint8_t sequence_ = 0, lineLength_ = 0, replyLength_ = 0;
  Refusal fault_ = NONE;
  bool polled_ = false, driven_ = false;
  static char line_[LONGEST + 1], reply_[LONGEST + 1];  // so that a board with no host has no room taken by them
};

// The hardware watchdog, with a period of a second. Board::poll calls both. On a processor that QloopWatchdog.h does
// not know, the sketch must define them.
void startWatchdog();
void feedWatchdog();

}  // namespace qloop

#endif
