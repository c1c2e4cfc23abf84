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
} uno_t;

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

uno_t *uno_new(const char *elf, int reference_millivolts) {
  elf_firmware_t firmware = {0};
  avr_global_logger_set(never_log);
  if (elf_read_firmware(elf, &firmware)) return NULL;
  uno_t *uno = calloc(1, sizeof *uno);
  avr_t *avr = uno->avr = avr_make_mcu_by_name("atmega328p");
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
  }
  return uno->count;
}

void uno_receive(uno_t *uno, int byte) {
  avr_raise_irq(avr_io_getirq(uno->avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT), byte);
}

void uno_analog(uno_t *uno, int channel, int millivolts) {
  avr_raise_irq(avr_io_getirq(uno->avr, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0 + channel), millivolts);
}

void uno_digital(uno_t *uno, int port, int bit, int level) {
  avr_ioport_external_t outside = {.name = port, .mask = 1 << bit, .value = level << bit};
  avr_ioctl(uno->avr, AVR_IOCTL_IOPORT_SET_EXTERNAL(port), &outside);
  avr_raise_irq(avr_io_getirq(uno->avr, AVR_IOCTL_IOPORT_GETIRQ(port), bit), level);
}

void uno_reset(uno_t *uno) {
  avr_reset(uno->avr);
  configure(uno->avr);
}

uint8_t *uno_memory(uno_t *uno) { return uno->avr->data; }
uint64_t uno_cycles(uno_t *uno) { return uno->avr->cycle; }
int uno_resets(uno_t *uno) { return uno->resets; }
