// The board of tests/drivers/wire/vectors.txt. Tests reach its sensors and outputs through these two arrays.
#include <Qloop.h>

volatile float sensed[6], applied[2] = {-1, -1};

const char NAMES[] PROGMEM = "vectors hot cold c d e a_name_of_thirty_two_characters_ heat fan";
qloop::Actuator actuators[] = {{0, 0, 100, false}, {0.1f, -1, 1, false}};
qloop::Limit limits[] = {{0, 1, 70, 2, false, false}, {1, -1, 10, 1, true, false}};

float readSensor(int sensor) { return sensed[sensor]; }
void writeActuator(int actuator, float value) { applied[actuator] = value; }

qloop::Board board(NAMES, 6, readSensor, actuators, 2, writeActuator);

void setup() {
  board.begin(Serial);
  board.guard(limits, 2, 10);
  Serial.begin(115200);
}

void loop() { board.poll(); }
