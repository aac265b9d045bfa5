# Fit once, then classify every tile:  make -j 8 TILES="$(echo /data/sweeps/*.fits)" SURVEY=legacy
# An output appears only when it is complete, so after a crash or a kill run make again.
TILES ?= catalog.fits catalog.hdf5
SURVEY ?= sdss
OUT ?= results
DISCCLASS ?= discclass

all: $(TILES:%=$(OUT)/%.classes.fits)

$(OUT)/model.fits: $(TILES)
	mkdir -p $(@D)
	$(DISCCLASS) fit $^ --survey $(SURVEY) -o $@

# make runs the tiles in parallel, so each takes one core.
$(OUT)/%.classes.fits: % $(OUT)/model.fits
	mkdir -p $(@D)
	$(DISCCLASS) classify $< -m $(OUT)/model.fits --refit-alpha --jobs 1 --quiet -o $@

.PHONY: all
