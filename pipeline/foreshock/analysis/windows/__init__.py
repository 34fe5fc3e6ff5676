"""From events to closed windows: clocks, counters, histograms and replicas."""
