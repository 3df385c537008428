"""From a config, an encoder and a data set to a plan, which is made once."""
