// An Uno under simavr, for ctypes: the UART, the pins, the data memory and the passing of time.
#include <simavr/avr_adc.h>
#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdlib.h>

typedef struct {
  avr_t *avr;
  char *sent;  // where uno_run puts what the UART sends
  int count, room, line_ended, resets;
  uint32_t watched, driven, high;  // a bit for each Arduino pin
  uint32_t held, held_high;        // the pins that something outside drives
  avr_cycle_count_t alarm;
  void (*attend)(uint32_t driven, uint32_t high);  // called at the alarm, and when a watched pin changes
} uno_t;

enum { PINB = 0x23, PINC = 0x26, PIND = 0x29, DDR = 1, PORT = 2 };

// One of the three registers of each port, as a bit for each Arduino pin.
static uint32_t gather(uint8_t *data, int which) {
  return data[PIND + which] | (data[PINB + which] & 63) << 8 | (data[PINC + which] & 63) << 14;
}

// It only keeps a sleeping processor from skipping past the alarm.
static avr_cycle_count_t wake(avr_t *avr, avr_cycle_count_t when, void *param) { return 0; }

static void on_byte(avr_irq_t *irq, uint32_t byte, void *param) {
  uno_t *uno = param;
  if (uno->count < uno->room) uno->sent[uno->count++] = byte;
  uno->line_ended |= byte == '\n';
}

static void never_sleep(avr_t *avr, avr_cycle_count_t cycles) {}
static void never_log(avr_t *avr, const int level, const char *format, va_list arguments) {}

// A reset undoes these.
static void configure(avr_t *avr) {
  uint32_t flags = 0;
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
  avr_extint_set_strict_lvl_trig(avr, 0, 0);
  avr_extint_set_strict_lvl_trig(avr, 1, 0);
}

uno_t *uno_new(const char *elf, int reference_millivolts, void (*attend)(uint32_t, uint32_t)) {
  elf_firmware_t firmware = {0};
  avr_global_logger_set(never_log);
  if (elf_read_firmware(elf, &firmware)) return NULL;
  uno_t *uno = calloc(1, sizeof *uno);
  avr_t *avr = uno->avr = avr_make_mcu_by_name("atmega328p");
  uno->attend = attend, uno->alarm = -1;
  avr_init(avr);
  firmware.frequency = 16000000;
  avr_load_firmware(avr, &firmware);
  avr->vcc = avr->avcc = 5000;
  avr->aref = reference_millivolts;
  avr->sleep = never_sleep;
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), on_byte, uno);
  configure(avr);
  return uno;
}

// Returns how many bytes were sent, or -1 if the processor has crashed.
int uno_run(uno_t *uno, uint64_t cycles, int until_line, char *sent, int room) {
  avr_t *avr = uno->avr;
  avr_cycle_count_t end = avr->cycle + cycles;
  uno->sent = sent, uno->room = room, uno->count = uno->line_ended = 0;
  while (avr->cycle < end && !(until_line && uno->line_ended)) {
    int state = avr_run(avr);
    if (state == cpu_Done || state == cpu_Crashed) return -1;
    if (avr->pc == 0) {
      uno->resets++;
      configure(avr);
    }
    uint32_t driven = uno->watched ? gather(avr->data, DDR) & uno->watched : 0;
    uint32_t high = driven ? gather(avr->data, PORT) & driven : 0;
    if (driven != uno->driven || high != uno->high || avr->cycle >= uno->alarm) {
      uno->attend(uno->driven = driven, uno->high = high);
    }
  }
  return uno->count;
}

void uno_receive(uno_t *uno, int byte) {
  avr_raise_irq(avr_io_getirq(uno->avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT), byte);
}

void uno_analog(uno_t *uno, int channel, int millivolts) {
  avr_raise_irq(avr_io_getirq(uno->avr, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0 + channel), millivolts);
}

// A level of -1 lets the pin go: it follows its pull-up, or else sinks.
void uno_digital(uno_t *uno, int pin, int level) {
  int first = pin < 8 ? 0 : pin < 14 ? 8 : 14, port = pin < 8 ? 'D' : pin < 14 ? 'B' : 'C', width = pin < 8 ? 255 : 63;
  uno->held = (uno->held & ~(1 << pin)) | (level >= 0) << pin;
  uno->held_high = (uno->held_high & ~(1 << pin)) | (level > 0) << pin;
  avr_ioport_external_t outside = {port, uno->held >> first & width, uno->held_high >> first & width};
  avr_ioctl(uno->avr, AVR_IOCTL_IOPORT_SET_EXTERNAL(port), &outside);
  if (gather(uno->avr->data, DDR) >> pin & 1) return;
  if (level < 0) level = gather(uno->avr->data, PORT) >> pin & 1;
  avr_raise_irq(avr_io_getirq(uno->avr, AVR_IOCTL_IOPORT_GETIRQ(port), pin - first), level);
}

void uno_watch(uno_t *uno, int pin) { uno->watched |= 1 << pin; }

void uno_alarm(uno_t *uno, uint64_t cycle) {
  uno->alarm = cycle;
  if (cycle != -1 && cycle > uno->avr->cycle) avr_cycle_timer_register(uno->avr, cycle - uno->avr->cycle, wake, uno);
}

void uno_reset(uno_t *uno) {
  avr_reset(uno->avr);
  configure(uno->avr);
}

uint8_t *uno_memory(uno_t *uno) { return uno->avr->data; }
uint64_t uno_cycles(uno_t *uno) { return uno->avr->cycle; }
int uno_resets(uno_t *uno) { return uno->resets; }
