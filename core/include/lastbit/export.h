#pragma once

/* Marks what a shared build exports; everything else is hidden. */
#if defined(LASTBIT_SHARED) && defined(_WIN32) && defined(LASTBIT_BUILDING)
#define LASTBIT_API __declspec(dllexport)
#elif defined(LASTBIT_SHARED) && defined(_WIN32)
#define LASTBIT_API __declspec(dllimport)
#elif defined(LASTBIT_SHARED) && defined(__cplusplus)
/* GCC 12 refuses the other spelling beside [[nodiscard]]. */
#define LASTBIT_API [[gnu::visibility("default")]]
#elif defined(LASTBIT_SHARED)
#define LASTBIT_API __attribute__((visibility("default")))
#else
#define LASTBIT_API
#endif
