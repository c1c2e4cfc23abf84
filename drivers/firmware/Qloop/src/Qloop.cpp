#include "Qloop.h"

#include "QloopText.h"
#include "QloopWatchdog.h"

namespace qloop {

static const uint8_t WATCH_EVERY = 100;  // milliseconds between looks at the limits
static const uint8_t SURE = 3;           // looks in a row, so that one false reading cuts nothing
static const uint8_t TRAILER = 5;        // bytes of the mark and the CRC
static const uint8_t WIDEST = 14;        // bytes of a number's field
static const char WORDS[] PROGMEM = "real bad boot expired limit range";  // the mode, then each Refusal

// The mark tells whether the body's length is even or odd. A CRC alone misses one lost byte in 65,536.
static char mark(uint8_t length) { return length & 1 ? '#' : '*'; }

char Board::line_[], Board::reply_[];

Board::Board(const char *names, int sensorCount, Reader read, Actuator *actuators, int actuatorCount, Writer write)
    : names_(names), sensorCount_(sensorCount), actuatorCount_(actuatorCount), read_(read), write_(write),
      actuators_(actuators) {}

void Board::guard(Limit *limits, int count, uint16_t patience) {
  limits_ = limits;
  limitCount_ = count;
  patience_ = patience;
}

void Board::begin() {
  stopWatchdog();
  makeSafe();
}

void Board::begin(Stream &stream) {
  begin();
  stream_ = &stream;
}

void Board::tend() {
  if (!polled_) startWatchdog();
  polled_ = true;
  feedWatchdog();
  uint32_t now = millis();
  if (now - watched_ >= WATCH_EVERY) {
    watched_ = now;
    watch(false);
  }
}

bool Board::ready() {
  bool wasCut = fault_;
  fault_ = NONE;
  return !wasCut && !tripped();
}

void Board::apply(const float *values) {
  for (int i = 0; i < actuatorCount_; i++) drive(i, tripped() ? actuators_[i].safe : values[i]);
}

void Board::poll() {
  uint32_t now = millis();
  if (now - heard_ >= expiry_) cut(EXPIRED);
  tend();
  // One line at most, so that a flood of bytes cannot hold off the checks above.
  for (uint8_t budget = LONGEST; budget && stream_->available() > 0; budget--) {
    char byte = stream_->read();
    if (byte == '\n' || byte == '\r') {
      take(now);
      lineLength_ = 0;
      return;
    }
    if (lineLength_ <= LONGEST) line_[lineLength_++] = byte;
  }
}

// Requests

void Board::take(uint32_t now) {
  if (lineLength_ < 3 + TRAILER || lineLength_ > LONGEST) return;
  uint8_t length = lineLength_ - TRAILER;
  uint16_t crc = crc16(line_, length);
  if (line_[length] != mark(length) || parseHex(line_ + length + 1, 4) != crc) return;
  for (uint8_t i = 0; i < length; i++) {
    if (line_[i] < ' ' || line_[i] > '~' || line_[i] == '*' || line_[i] == '#') return;
  }
  line_[length] = 0;
  char kind = line_[0];
  int32_t sequence = parseHex(line_ + 1, 2);
  if (kind < 'A' || kind > 'Z' || sequence < 0 || !endsField(line_[3])) return;

  uint8_t ahead = sequence - sequence_;
  if (!ahead && replyLength_ && crc == requestCrc_) {
    stream_->write(reinterpret_cast<const uint8_t *>(reply_), replyLength_);
    return;
  }
  if (bootId_ && kind != 'H' && kind != 'X' && (!ahead || ahead > 127)) return;  // overtaken by a later request
  sequence_ = sequence;
  requestCrc_ = crc;
  heard_ = now;

  replyLength_ = 0;
  if (Refusal refusal = answer(kind, line_ + 3)) {
    open('!');
    putWord(WORDS, refusal);
  }
  if (!replyLength_) open(kind - 'A' + 'a');
  crc = crc16(reply_, replyLength_);
  put(mark(replyLength_));
  putHex(crc, 4);
  put('\n');
}

Board::Refusal Board::answer(char kind, const char *fields) {
  Refusal fault = fault_;
  fault_ = NONE;
  if (kind == 'H' || kind == 'X' || kind == 'Z') makeSafe();
  if (kind == 'H') return hello(fields);
  if (kind == 'X') return NONE;
  if (!bootId_) return BOOT;
  if (kind == 'Z') {
    disarm();
    return NONE;
  }
  if (fault) return fault;
  if (kind == 'N') return name(fields);
  if (kind == 'R') return readings(fields);
  if (kind == 'S') return (fault = set(fields, false)) ? fault : set(fields, true);
  if (*fields || (kind != 'K' && kind != 'P')) return BAD;
  if (kind == 'P') pardon();
  return NONE;
}

Board::Refusal Board::hello(const char *fields) {
  int32_t expiry = parseWhole(fields, 60000), offered = parseWhole(fields, 999999);
  if (expiry < 1 || offered < 1 || *fields) return BAD;
  expiry_ = expiry;
  if (!bootId_) bootId_ = offered;
  disarm();
  open('h');
  putWhole(1);
  putWhole(bootId_);
  putWord(WORDS, 0);
  putWhole(sensorCount_);
  putWhole(actuatorCount_);
  putWord(names_, 0);
  return NONE;
}

Board::Refusal Board::name(const char *fields) {
  int index = parseWhole(fields, sensorCount_ + actuatorCount_ - 1);
  if (index < 0 || *fields) return BAD;
  open('n');
  putWord(names_, 1 + index);
  if (index >= sensorCount_) putNumber(actuators_[index - sensorCount_].safe);
  return NONE;
}

Board::Refusal Board::readings(const char *fields) {
  int index = *fields ? parseWhole(fields, sensorCount_ - 1) : 0;
  if (index < 0 || *fields) return BAD;
  open('r');
  while (index < sensorCount_ && replyLength_ + WIDEST + TRAILER <= LONGEST) putNumber(read_(index++));
  return NONE;
}

// Called twice, to check and then to apply, so that a refused request changes nothing.
Board::Refusal Board::set(const char *fields, bool apply) {
  for (int index = 0; *fields;) {
    if (fields[1] == '@') {
      if ((index = parseWhole(++fields, actuatorCount_ - 1)) < 0) return BAD;
      continue;
    }
    float value;
    if (!parseNumber(fields, value) || index >= actuatorCount_) return BAD;
    const Actuator &actuator = actuators_[index];
    if (value < actuator.low || value > actuator.high) return RANGE;
    if (value != actuator.safe && tripped()) return LIMIT;
    if (apply) drive(index, value);
    index++;
  }
  return NONE;
}

// Safety

void Board::drive(int actuator, float value) {
  actuators_[actuator].on = value != actuators_[actuator].safe;
  driven_ |= actuators_[actuator].on;
  write_(actuator, value);
}

void Board::makeSafe() {
  driven_ = false;
  for (int i = 0; i < actuatorCount_; i++) drive(i, actuators_[i].safe);
}

void Board::cut(Refusal fault) {
  if (!driven_) return;
  for (int i = 0; i < actuatorCount_; i++) {
    if (actuators_[i].on) fault_ = fault;
  }
  makeSafe();
}

void Board::pardon() { watch(true); }

void Board::watch(bool pardon) {
  bool past = false, beyond = false;
  for (Limit *limit = limits_; limit != limits_ + limitCount_; limit++) {
    float excess = read_(limit->sensor) - limit->value;
    if (limit->sign < 0) excess = -excess;
    if (excess <= -limit->margin) limit->met = true;
    if (limit->waits && !limit->met) continue;
    const float reach = excess + limit->margin;
    if (reach < limit->slack || (pardon && excess > 0 && !isinf(excess))) limit->slack = reach > 0 ? reach : 0;
    excess -= limit->slack;
    past |= !(excess <= 0);  // written so that NaN is past every limit
    beyond |= !(excess <= limit->margin);
  }
  past_ = past ? past_ + (past_ < 0xFFFF) : 0;
  far_ = beyond ? far_ + (far_ < SURE) : 0;
  if (tripped()) cut(LIMIT);
}

bool Board::tripped() const { return far_ >= SURE || past_ >= SURE + patience_; }

void Board::disarm() {
  for (Limit *limit = limits_; limit != limits_ + limitCount_; limit++) {
    if (limit->waits && limit->met) past_ = far_ = 0;
    limit->met = false;
    limit->slack = 0;
  }
}

// Replies. Each byte is sent as it is made, so the wire is busy while the next is worked out, and kept for a repeat.

void Board::open(char kind) {
  put(kind);
  putHex(sequence_, 2);
}

void Board::put(char byte) {
  if (replyLength_ < sizeof reply_) stream_->write(uint8_t(reply_[replyLength_++] = byte));
}

void Board::putHex(uint16_t value, uint8_t digits) {
  while (digits--) {
    uint8_t digit = value >> 4 * digits & 15;
    put(digit < 10 ? '0' + digit : 'a' + digit - 10);
  }
}

void Board::putWhole(uint32_t value) {
  char digits[6];
  formatDigits(value, digits, 6);
  uint8_t first = 0;
  while (first < 5 && digits[first] == '0') first++;
  put(' ');
  while (first < 6) put(digits[first++]);
}

void Board::putNumber(float value) {
  char text[WIDEST];
  put(' ');
  for (uint8_t length = formatNumber(value, text), i = 0; i < length; i++) put(text[i]);
}

void Board::putWord(const char *words, int index) {
  put(' ');
  for (char byte; index >= 0 && (byte = pgm_read_byte(words++));) {
    if (byte == ' ') index--;
    else if (!index) put(byte);
  }
}

}  // namespace qloop
