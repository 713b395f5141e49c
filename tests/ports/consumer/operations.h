/* The C interface's operations and their members, by the names that case files use. */

#ifndef OPERATIONS_H
#define OPERATIONS_H

#include <lastbit/lastbit.h>

enum Kind { INPUT, OUTPUT, INOUT, CHOICE, BOOLEAN, INTEGER, REAL, OPTIONAL_INTEGER, OPTIONAL_REAL };

struct member {
  const char* name;
  size_t offset;
  enum Kind kind;
};

struct operation {
  const char* name;
  void (*init)(void* args);
  lb_code (*describe_outputs)(void* args, lb_error* error);
  lb_code (*scratch_size)(const void* args, const lb_context* context, size_t* bytes,
                          lb_error* error);
  lb_code (*run)(const void* args, const lb_context* context, lb_error* error);
  const struct member* members; /* Ends at a null name. */
};

/* Null if there is none of that name. */
const struct operation* find_operation(const char* name);

#endif
