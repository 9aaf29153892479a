"""The method of Gordon, Gardner, Wang and Siebers, Med. Phys. 39, 4959 (2012), as they describe it."""
