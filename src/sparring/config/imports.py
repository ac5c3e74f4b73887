from sparring.config.registry import adopt, import_named, name_of, unimportable  # noqa: F401  # MOVED
