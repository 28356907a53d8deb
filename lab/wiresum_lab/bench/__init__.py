"""`wiresum bench`: times collectives and loops, beside other libraries."""
