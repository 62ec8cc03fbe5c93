"""Questions put to a model: recommendations and neighbours, by exact top-k over the ring."""
