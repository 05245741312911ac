# Installing. No installed file names the prefix, so it can be moved afterwards.

DEST = $(DESTDIR)$(PREFIX)

build/package/%: cmake/%.in $(wildcard Cargo.toml prebuilt/version)
	@mkdir -p $(@D)
	sed -e 's/@VERSION@/$(VERSION)/' -e 's/@SONAME@/$(SONAME)/' $< >$@

CMAKE_PACKAGE := build/package/pslite_rs-config.cmake build/package/pslite_rs-config-version.cmake

# A prefix that has dmlc-core keeps it: its other headers need its own two, and ours work with them.
.PHONY: install
install: build/pslite build/libpslite_rs.a build/libpslite_rs.so $(CMAKE_PACKAGE) build/package/pslite_rs.pc
	install -D -m 755 -t "$(DEST)/bin" build/pslite
	install -D -m 644 -t "$(DEST)/lib" build/libpslite_rs.a
	install -m 755 build/libpslite_rs.so "$(DEST)/lib/$(SONAME)"
	ln -sf $(SONAME) "$(DEST)/lib/libpslite_rs.so"
	install -D -m 644 -t "$(DEST)/lib/cmake/pslite_rs" $(CMAKE_PACKAGE)
	install -D -m 644 -t "$(DEST)/lib/pkgconfig" build/package/pslite_rs.pc
	@echo 'install the headers into $(DEST)/include'
	@for header in $(filter include/ps/%,$(HEADERS)); do install -D -m 644 $$header "$(DEST)/$$header" || exit; done
	@if [ -e "$(DEST)/include/dmlc/logging.h" ] && ! grep -q pslite_rs "$(DEST)/include/dmlc/logging.h"; then \
	  echo 'keep the dmlc headers that are already in $(DEST)/include/dmlc'; \
	else \
	  install -D -m 644 -t "$(DEST)/include/dmlc" $(filter include/dmlc/%,$(HEADERS)); \
	fi
