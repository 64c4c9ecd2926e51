"""What several layers need of torch and Triton. Importing these modules imports neither."""
