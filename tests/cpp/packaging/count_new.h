// How often the program has called `new`. Link count_new.cc to use it.
#ifndef TESTS_CPP_PACKAGING_COUNT_NEW_H_
#define TESTS_CPP_PACKAGING_COUNT_NEW_H_

long NewCalls();

#endif  // TESTS_CPP_PACKAGING_COUNT_NEW_H_
