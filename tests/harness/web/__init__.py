"""A browser and made-up clusters for the web page's tests, and two scripts that use them."""
