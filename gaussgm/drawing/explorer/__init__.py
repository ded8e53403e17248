"""The page that plays belief propagation beside its computation tree."""
