// Each processor's hardware watchdog, with a period of about a second. Only Qloop.cpp includes this.
#if defined(__AVR__)
#include <avr/wdt.h>
#elif defined(ARDUINO_ARCH_ESP32)
#include <esp_idf_version.h>
#include <esp_task_wdt.h>
#elif defined(ARDUINO_ARCH_RENESAS)
#include <WDT.h>
#endif

#define QLOOP_WEAK __attribute__((weak))  // a sketch may define its own

namespace qloop {

static void stopWatchdog() {
#if defined(MCUSR)
  MCUSR = 0;  // after a watchdog reset an AVR's keeps running, at its shortest period, until this is cleared
#endif
#if defined(WDTO_1S) && !defined(ESP8266)
  wdt_disable();
#endif
}

#if defined(ESP8266)
QLOOP_WEAK void startWatchdog() {}  // it always runs, with a period of about 3 s
QLOOP_WEAK void feedWatchdog() { ESP.wdtFeed(); }

#elif defined(WDTO_1S)
void startWatchdog() { wdt_enable(WDTO_1S); }
void feedWatchdog() {
#if defined(WDTCSR)
  // To reach its bootloader for an upload, a Leonardo's core sets this period and waits for the reset.
  if ((WDTCSR & (_BV(WDP3) | 7)) == WDTO_120MS) return;
#endif
  wdt_reset();
}

#elif defined(ARDUINO_ARCH_ESP32)
QLOOP_WEAK void startWatchdog() {
#if ESP_IDF_VERSION_MAJOR >= 5
  const esp_task_wdt_config_t config = {1000, 0, true};  // milliseconds; watch no idle task; reset
  if (esp_task_wdt_reconfigure(&config) != ESP_OK) esp_task_wdt_init(&config);
#else
  esp_task_wdt_init(1, true);
#endif
  esp_task_wdt_add(nullptr);
}
QLOOP_WEAK void feedWatchdog() { esp_task_wdt_reset(); }

#elif defined(ARDUINO_ARCH_RP2040) && !defined(ARDUINO_ARCH_MBED)
QLOOP_WEAK void startWatchdog() { rp2040.wdt_begin(1000); }
QLOOP_WEAK void feedWatchdog() { rp2040.wdt_reset(); }

#elif defined(ARDUINO_ARCH_RENESAS)
QLOOP_WEAK void startWatchdog() { WDT.begin(1000); }
QLOOP_WEAK void feedWatchdog() { WDT.refresh(); }

#elif defined(ARDUINO_ARCH_SAMD) && defined(WDT_CONFIG_PER_1K)  // a SAMD21
QLOOP_WEAK void startWatchdog() {
  // Clock generator 2 is the watchdog's. Dividing the 32 kHz oscillator by 2^(4 + 1) gives 1024 cycles a second.
  GCLK->GENDIV.reg = GCLK_GENDIV_ID(2) | GCLK_GENDIV_DIV(4);
  GCLK->GENCTRL.reg = GCLK_GENCTRL_ID(2) | GCLK_GENCTRL_GENEN | GCLK_GENCTRL_SRC_OSCULP32K | GCLK_GENCTRL_DIVSEL;
  while (GCLK->STATUS.bit.SYNCBUSY) {}
  GCLK->CLKCTRL.reg = GCLK_CLKCTRL_ID_WDT | GCLK_CLKCTRL_CLKEN | GCLK_CLKCTRL_GEN_GCLK2;
  WDT->CONFIG.reg = WDT_CONFIG_PER_1K;
  while (WDT->STATUS.bit.SYNCBUSY) {}
  WDT->CTRL.reg = WDT_CTRL_ENABLE;
}
QLOOP_WEAK void feedWatchdog() {
  if (!WDT->STATUS.bit.SYNCBUSY) WDT->CLEAR.reg = WDT_CLEAR_CLEAR_KEY;  // else the write would stall for 5 ms
}

#endif  // Anywhere else the sketch does not link until it defines both: many cores hide a #warning.

}  // namespace qloop
