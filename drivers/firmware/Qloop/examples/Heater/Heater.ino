// A TMP36 on A0 and a heater's MOSFET on pin 3, for qloop's built-in rig "heater", on a 5 V board.
// `qloop sketch RIG -o DIR` writes a sketch like this for any rig.
#include <Qloop.h>

const char NAMES[] PROGMEM = "heater T1 Q1";
qloop::Actuator actuators[] = {{0, 0, 100}};    // safe, lowest, highest
qloop::Limit limits[] = {{0, 1, 70, 1.4, false}};  // sensor 0 has a maximum of 70

float readSensor(int) { return analogRead(A0) * (500.0 / 1024) - 50; }
void writeActuator(int, float percent) { analogWrite(3, percent * 2.55 + 0.5); }

qloop::Board board(NAMES, 1, readSensor, actuators, 1, writeActuator);

void setup() {
  board.begin(Serial);
  board.guard(limits, 1, 75);
  Serial.begin(115200);
}

void loop() { board.poll(); }
