# Every target first sets up .venv, with the versions that requirements.txt pins.
PYTHON ?= python3
TFGAN_PYTHON ?= python3.10
# With VENV=.venv-oldest, the tests run on the oldest TensorFlow and Keras that are supported.
VENV ?= .venv
BIN := $(VENV)/bin
PINS := $(VENV:.venv%=requirements%).txt
# The formulas, the four steps and the released interface, without long runs or other processes.
QUICK := $(addprefix tests/,losses features/test_reference.py keras_state/test_keras.py \
	loop/test_schedule.py data/test_inputs.py steps/test_steps.py steps/test_train_op.py \
	steps/test_families.py test_releases.py)
# The benchmark's parts. There are also `architectures`, which needs FLOWERS, `photographs`, which
# needs FLOWERS and CLOTHES, and `translation`.
PARTS ?= speed quality overheads
RESULTS ?= runs/benchmark
PHOTOS = $(or $(FLOWERS),$(error Give a folder or zip of photographs, as in FLOWERS=flowers.zip))

.PHONY: mnist quick test test-all lint docs benchmark
.NOTPARALLEL:  # Whatever runs beside a benchmark spoils its times.

mnist: $(VENV)/ready
	$(BIN)/gantrain train --logdir runs/mnist --held-out 0 --steps 5500

quick: $(VENV)/ready
	$(BIN)/python -m pytest -n 2 $(QUICK)

test: $(VENV)/ready
	$(BIN)/python -m pytest -n 2 -m "not slow"

# The examples, the manual, packaging, other processes, object storage, and the further rows of
# the largest tables of tests.
test-all: test
	$(BIN)/python -m pytest -n 2 -m slow

lint: $(VENV)/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/ready
	$(BIN)/zensical build --strict --clean
	$(BIN)/python docs/reference.py

benchmark: $(addprefix benchmark-,$(PARTS))

benchmark-speed: $(VENV)/ready .peers/ready
	$(BIN)/python benchmarks/speed.py

benchmark-quality: $(VENV)/ready .peers/ready
	$(BIN)/python benchmarks/quality.py $(RESULTS) $(if $(MNIST),--data $(MNIST))

benchmark-overheads: $(VENV)/ready
	$(BIN)/python benchmarks/overheads.py $(if $(FLOWERS),--photographs $(FLOWERS))

benchmark-architectures: $(VENV)/ready
	for command in train show; do \
		$(BIN)/python benchmarks/architectures.py $$command $(or $(MNIST),mnist-full) $(PHOTOS) \
			$(RESULTS)/architectures || exit; done

photographs = $(BIN)/python benchmarks/photographs.py $(1) $(2) $(RESULTS)/photographs/$(3)
flowers = $(call photographs,$(1),$(PHOTOS),flowers)
clothes = $(call photographs,$(1),$(or $(CLOTHES),$(error Give CLOTHES too)),clothes)
few = $(call photographs,$(1),$(PHOTOS),few) --size 128 --held-out 3567
benchmark-photographs: $(VENV)/ready
	for seed in 1 2 3; do $(call clothes,train) --seed $$seed --minutes 5 || exit; done
	$(call clothes,train) --seed 1 --minutes 5 --recipe projected-1
	$(call flowers,train) --seed 1 --minutes 60
	for seed in 2 3; do $(call flowers,train) --seed $$seed || exit; done
	$(call flowers,train) --seed 1 --recipe projected-1
	$(call few,train) --seed 1 --minutes 30
	for command in show check; do $(call flowers,$$command) && $(call clothes,$$command) || exit; done
	$(call few,check)

# SETS is a folder with the five zips that are named here.
translate = $(BIN)/python benchmarks/translation.py $(SETS)/$(1).zip $(RESULTS)/translation/$(1)
benchmark-translation: $(VENV)/ready
	for seed in 1 2 3; do \
		$(call translate,horse2zebra) --seed $$seed && \
		$(call translate,facades) --seed $$seed --recipe paired --reverse && \
		$(call translate,flowers) --seed $$seed --recipe upscale --minutes 10 || exit; done
	$(call translate,horse2zebra) --minutes 30
	$(call translate,horse2zebra) --recipe cyclegan --minutes 60
	$(call translate,facades) --recipe pix2pix --reverse --minutes 60
	$(call translate,apple2citrus)
	$(call translate,flowers) --recipe paired --inputs grey
	$(call translate,clothing) --recipe paired --inputs edges
	$(BIN)/python benchmarks/translation_figures.py $(RESULTS)/translation

# TF-GAN needs an old TensorFlow, so each peer has an environment of its own.
.peers/ready:
	$(TFGAN_PYTHON) -m venv .peers/tfgan
	.peers/tfgan/bin/python -m pip install --quiet tensorflow-gan==2.1.0 tensorflow==2.15.1 \
		tensorflow-probability==0.23.0 tf-keras==2.15.1 "setuptools<80"
	$(PYTHON) -m venv .peers/pytorch
	.peers/pytorch/bin/python -m pip install --quiet torch==2.13.0 numpy
	touch $@

# An S3 server, without which one test is skipped.
.tools:
	micromamba create --quiet --yes --prefix ./$@ --channel conda-forge minio-server

$(VENV)/ready: $(PINS) pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "gantrain needs Python 3.11 to 3.13, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r $(PINS) -e .
	touch $@
