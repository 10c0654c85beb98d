//! Worker processes under injected faults, with a checked history.
