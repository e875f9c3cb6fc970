"""What is in the tokens: checks to make before training on them."""
