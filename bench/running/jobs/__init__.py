"""The stages of one fit job: tuning, fitting, scoring, caching and saving."""
