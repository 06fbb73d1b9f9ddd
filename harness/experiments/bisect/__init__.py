"""Find the engine commit that brought a failure or moved a metric."""
