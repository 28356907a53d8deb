"""From a launcher's environment to connected ranks that know their switches."""
