"""Building, delivering and sweeping images."""
