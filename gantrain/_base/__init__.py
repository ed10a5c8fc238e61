"""What every layer uses: argument checks, files, pictures, graph tools and variables' roles."""
