# make test-browser   the report's page in Chromium, which is too large an install for make test

.PHONY: test-browser

test-browser:
	@tests/support/install-packages tests/support/packages tests/cli/browser-packages
	@tests/cli/browser
