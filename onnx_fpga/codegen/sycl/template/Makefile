# Needs icpx 2025.0 or older: later versions have no -fintelfpga.
ICPX ?= icpx
# For `report` and `hardware`: a device family, a part, or a board as SUPPORT_PACKAGE:VARIANT.
TARGET ?= Agilex7

# icpx's default float model would drop NaN and infinity.
FLAGS = -fsycl -fintelfpga -std=c++17 -O2 -fp-model=precise -fwrapv $(CXXFLAGS)
SOURCES = kernels.cpp host.cpp
HEADERS = constants.hpp design.hpp support.hpp

.PHONY: emulator report hardware
emulator: design.emu
report: design_report.a
hardware: design.fpga

design.emu: $(SOURCES) $(HEADERS)
	"$(ICPX)" $(FLAGS) -DFPGA_EMULATOR $(SOURCES) -o $@

design_report.a: $(SOURCES) $(HEADERS)
	"$(ICPX)" $(FLAGS) -Xshardware "-Xstarget=$(TARGET)" -fsycl-link=early $(SOURCES) -o $@

design.fpga: $(SOURCES) $(HEADERS)
	"$(ICPX)" $(FLAGS) -Xshardware "-Xstarget=$(TARGET)" -reuse-exe=$@ $(SOURCES) -o $@
