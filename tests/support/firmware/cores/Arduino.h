// A stand-in for the ESP32, RP2040, Renesas and SAMD cores, on the host. It has the habits of each that matter to
// safety, as read in their sources, and prints what the pins and the watchdog do. The link is stdin and stdout.
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define PROGMEM
#define pgm_read_byte(address) (*(address))
enum { LOW, HIGH, INPUT, INPUT_PULLUP, OUTPUT, CHANGE };

inline struct Pin {
  bool output, high;
  void show() const;
} pins[40];
inline void Pin::show() const {
  if (output) printf("pin %d %d\n", int(this - pins), high);
}
inline void setLevel(int pin, bool high) { pins[pin].high = high, pins[pin].show(); }
inline void watchdog(const char *what) { printf("watchdog %s\n", what); }

inline void pinMode(int pin, int mode) {
#if defined(ARDUINO_ARCH_RENESAS) || defined(ARDUINO_ARCH_RP2040)
  pins[pin].high = false;
#endif
  pins[pin].output = mode == OUTPUT, pins[pin].show();
}

inline void digitalWrite(int pin, int level) {
#if defined(ARDUINO_ARCH_ESP32)
  if (!pins[pin].output) return;
#endif
  setLevel(pin, level);
}

inline void analogWrite(int pin, int duty) {
  static bool timed[40];
  if (!timed[pin]) printf("pin %d 0.5\n", pin);  // until the timer has taken up its duty
  timed[pin] = true;
#if defined(ARDUINO_ARCH_SAMD)
  printf("pin %d %g\n", pin, duty / 256.0);
#else
  printf("pin %d %g\n", pin, duty / 255.0);
#endif
}

// Every analog pin is at 1.2 V, of 3.3.
inline int analogBits = 10;
inline void analogReadResolution(int bits) { analogBits = bits; }
#if defined(ARDUINO_ARCH_ESP32)
inline int analogRead(int) { return (1.2 - 0.14) / 3.0 * (1 << analogBits); }
#else
inline int analogRead(int) { return 1.2 / 3.3 * (1 << analogBits); }
#endif

inline uint32_t now;
inline uint32_t millis() { return now / 1000; }
inline uint32_t micros() { return ++now; }
inline void delayMicroseconds(int microseconds) { now += microseconds; }
inline void delay(int milliseconds) { now += 1000 * milliseconds; }
inline void yield() { delay(1); }
inline int digitalRead(int) { return HIGH; }
inline int digitalPinToInterrupt(int pin) { return pin; }
inline void attachInterrupt(int, void (*)(), int) {}
inline void noInterrupts() {}
inline void interrupts() {}

inline struct Stream {
  void begin(long) {}
  int available() { return ungetc(getchar(), stdin) != EOF; }
  int read() { return getchar(); }
  void write(uint8_t byte) { putchar(byte); }
  void write(const uint8_t *bytes, size_t count) { fwrite(bytes, 1, count, stdout); }
} Serial;

#if defined(ARDUINO_ARCH_ESP32)
#define IRAM_ATTR
#define ESP_IDF_VERSION_MAJOR 5
#define ESP_ARDUINO_VERSION_MAJOR 3
enum { ESP_OK, OUTPUT_OPEN_DRAIN = 9 };
typedef int gpio_num_t;
struct esp_task_wdt_config_t { uint32_t timeout_ms, idle_core_mask; bool trigger_panic; };
inline bool resets;
inline int esp_task_wdt_init(const esp_task_wdt_config_t *) { return 1; }
inline int esp_task_wdt_reconfigure(const esp_task_wdt_config_t *it) { return resets = it->trigger_panic, ESP_OK; }
inline void esp_task_wdt_add(void *) { watchdog(resets ? "started" : "harmless"); }
inline void esp_task_wdt_reset() { watchdog("fed"); }
inline void gpio_set_level(gpio_num_t pin, bool high) { setLevel(pin, high); }
inline uint32_t analogReadMilliVolts(int) { return 1200; }
inline void ledcAttach(int, int, int) {}
inline void ledcWrite(int pin, int counts) { printf("pin %d %g\n", pin, counts / 16384.0); }

#elif defined(ARDUINO_ARCH_RP2040)
enum { GPIO_OUT, GPIO_FUNC_SIO };
inline void gpio_put(int pin, bool high) { setLevel(pin, high); }
inline void gpio_set_dir(int, int) {}
inline void gpio_set_function(int pin, int) { pins[pin].output = true, pins[pin].show(); }
inline struct Chip {
  void wdt_begin(int) { watchdog("started"); }
  void wdt_reset() { watchdog("fed"); }
} rp2040;

#else
enum { AR_INTERNAL, AR_EXTERNAL };
inline void analogReference(int) {}
#endif

#if defined(ARDUINO_ARCH_RENESAS)
enum { IOPORT_CFG_PORT_OUTPUT_LOW, IOPORT_CFG_PORT_OUTPUT_HIGH, IOPORT_CFG_PORT_DIRECTION_OUTPUT = 4 };
inline const struct PinConfig { int pin; } g_pin_cfg[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13};
inline void R_IOPORT_PinCfg(void *, int pin, int config) { pins[pin].output = config & 4, setLevel(pin, config & 1); }
inline struct Watchdog {
  void begin(int) { watchdog("started"); }
  void refresh() { watchdog("fed"); }
} WDT;
#endif

void setup(), loop();
__attribute__((weak)) int main() {
  for (setup(); !feof(stdin); yield()) loop();
}
