"""What each chart shows. The reports draw these as SVG, and `calcore.plots` with Matplotlib."""
