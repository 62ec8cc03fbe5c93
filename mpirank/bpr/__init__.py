"""DBPR: Bayesian Personalized Ranking over pair-block strata."""
