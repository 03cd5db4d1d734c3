# make install          PREFIX=/usr/local LIBDIR=lib DESTDIR=; see docs/install.md
# make uninstall        with the same variables
# make dist             a source archive that builds with no network
# make test-packaging   the slow checks of that archive and of the crates

PREFIX ?= /usr/local
LIBDIR ?= lib

.PHONY: install uninstall dist test-packaging

install uninstall: export PREFIX := $(PREFIX)
install uninstall: export LIBDIR := $(LIBDIR)
install uninstall: export DESTDIR := $(DESTDIR)

# Under sudo there is often no Cargo, and then what `make` built is installed.
install: $(if $(shell command -v $(firstword $(CARGO))),all)
	@malloc-shim/install/tree install '$(TARGET_DIR)/release'

uninstall:
	@malloc-shim/install/tree uninstall

dist:
	@CARGO='$(CARGO)' malloc-shim/install/dist '$(TARGET_DIR)/dist'

test-packaging:
	@tests/support/install-packages tests/support/packages tests/install/packages
	@tests/install/packaging
