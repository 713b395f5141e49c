/* Starts a program on qemu's MPS2 boards, with newlib's semihosting for its output and exit code.
 * The program gets a hostile floating-point mode, and fails if it uses more than 4 KB of stack. */

#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_STACK_BYTES = 4096, PAINTED_WORDS = 4096 };

void _start(void);
int __real_main(void);

static void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t*)0xE000ED88 |= 0xFU << 20; /* CPACR: switch the FPU on. */
  __asm__ volatile("dsb\n isb");
  __asm__ volatile("vmsr fpscr, %0" : : "r"(7U << 22)); /* Flush subnormals; round to zero. */
#endif
  _start();
}

static void fault(void) {
  puts("hard fault");
  _exit(3);
}

__attribute__((section(".vectors"))) const struct {
  uintptr_t stack;
  void (*handlers[3])(void);
} vectors = {0x20400000, {reset, fault, fault}};

int __wrap_main(void) {
  const uint32_t paint = 0xC5C5C5C5;
  volatile uint32_t* top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int i = 1; i <= PAINTED_WORDS; ++i) top[-i] = paint;
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile uint32_t*)0xE000ED14 |= 1U << 3; /* CCR: fault on unaligned access, as an M0 does. */
#endif
  const int code = __real_main();
  int words = PAINTED_WORDS;
  while (words > 0 && top[-words] == paint) --words;
  printf("deepest stack: %d bytes\n", 4 * words);
  if (4 * words <= MAX_STACK_BYTES) return code;
  puts("stack overflow");
  return 4;
}
