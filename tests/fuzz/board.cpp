// A libFuzzer target for the Arduino library, on the board of the test vectors. From the repository's root:
//   clang++ -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Itests/fuzz
//     -Idrivers/firmware/Qloop/src tests/fuzz/board.cpp drivers/firmware/Qloop/src/Qloop.cpp -o fuzz_board
//   ./fuzz_board CORPUS tests/fuzz/wire_scripts -max_total_time=180
// wire.py explains the input, and loads this file as a library to compare the two boards.
#include <Qloop.h>
#include <QloopText.h>
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include <sstream>

static uint32_t now;
static float sensed[6], applied[2];
uint32_t millis() { return now; }

static std::string frame(const std::string &body) {
  char check[8];
  snprintf(check, sizeof check, "%c%04x\n", body.size() & 1 ? '#' : '*', qloop::crc16(body.data(), body.size()));
  return body + check;
}

extern "C" const char *transcript(const char *script, size_t size) {
  static Stream stream;
  stream = Stream();
  now = -1000;
  memset(sensed, 0, sizeof sensed);
  qloop::Actuator actuators[] = {{0, 0, 100, false}, {0.1f, -1, 1, false}};
  qloop::Limit limits[] = {{0, 1, 70, 2, false, false}, {1, -1, 10, 1, true, false}};
  qloop::Board board(
      "vectors hot cold c d e a_name_of_thirty_two_characters_ heat fan", 6, [](int i) { return sensed[i]; },
      actuators, 2, [](int i, float value) { applied[i] = value; });
  board.begin(stream);
  board.guard(limits, 2, 10);
  std::istringstream steps(std::string(script, size));
  uint8_t sequence = 0;
  for (std::string step; std::getline(steps, step);) {
    if (step.size() < 2) continue;
    uint8_t first = step[1], last = step.back();
    char head[4];
    switch (step[0]) {
      case '-': stream.in += step.substr(1); break;
      case '+': stream.in += step.substr(1) + "\n"; break;
      case 'w': now += 10 * first; break;
      case 's': sensed[first % 6] = last == 255 ? NAN : (last - 50) / 2.0f; break;
      default:
        sequence += step[0] == '=' ? 0 : step[0] == '<' ? -1 : 1;
        snprintf(head, sizeof head, "%c%02x", first, sequence);
        stream.in += frame(std::string(head, 3) + step.substr(2));
    }
    do board.poll();
    while (stream.available());
    assert(applied[0] >= 0 && applied[0] <= 100 && applied[1] >= -1 && applied[1] <= 1);
  }
  std::istringstream replies(stream.out);
  for (std::string line; std::getline(replies, line);) {
    assert(line.size() >= 8 && line.size() <= 63 && frame(line.substr(0, line.size() - 5)) == line + "\n");
  }
  now += 60000;
  board.poll();
  assert(applied[0] == 0 && applied[1] == 0.1f);
  return stream.out.c_str();
}

extern "C" int formatted(float value, char *text) { return qloop::formatNumber(value, text); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  transcript(reinterpret_cast<const char *>(data), size);
  for (size_t at = 0; at + 4 <= size && at < 32; at += 4) {
    float value;
    memcpy(&value, data + at, 4);
    char text[13] = {};
    formatted(value, text);
    double back = strtod(text, nullptr);
    assert(isnan(value) ? isnan(back) : back == value || fabs(back - value) <= 6e-6 * fabs(double(value)));
  }
  return 0;
}
