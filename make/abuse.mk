# The checks that take too long for `test-all`. docs/abuse.md and docs/scale.md describe them.

IGNORED_TESTS := -- --ignored --nocapture

.PHONY: test-scale test-chaos test-preemption soak
# Optimised whatever PROFILE is, since these measure.
test-scale: libzmq
	@scripts/setup.sh test
	@$(MAKE) $(IN_PARALLEL) PROFILE=release all test-programs
	$(CARGO_TEST) --test conformance $(IGNORED_TESTS) --test-threads 1 scale::
	$(CARGO_TEST) --lib $(IGNORED_TESTS) large_jobs::

soak: libzmq
	@scripts/setup.sh test
	@$(MAKE) $(IN_PARALLEL) PROFILE=release build/tests/abuse
	$(CARGO_TEST) --test abuse $(IGNORED_TESTS) soak::

test-chaos: libzmq
	@scripts/setup.sh test
	@$(MAKE) $(IN_PARALLEL) build/tests/abuse
	$(CARGO_TEST) --test abuse $(IGNORED_TESTS) chaos::

test-preemption: libzmq
	@scripts/setup.sh test
	@$(MAKE) $(IN_PARALLEL) build/pslite
	$(CARGO_TEST) --test preemption $(IGNORED_TESTS) chaos::
