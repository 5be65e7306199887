"""Speech corpora, scene samplers and the LightningDataModules that render them."""
