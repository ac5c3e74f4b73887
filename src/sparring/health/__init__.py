"""Why an agent may not learn: the checks that `sparring doctor` and training share."""
