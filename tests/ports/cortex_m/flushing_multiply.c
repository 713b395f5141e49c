/* A software multiply that flushes subnormal results, as some vendors' fast float libraries do. No
 * mode register can undo that, so the self-test has to report it. */

#include <stdint.h>

uint32_t __real___aeabi_fmul(uint32_t a, uint32_t b);

uint32_t __wrap___aeabi_fmul(uint32_t a, uint32_t b) {
  const uint32_t product = __real___aeabi_fmul(a, b);
  return (product & 0x7F800000) == 0 ? product & 0x80000000 : product;
}
