"""Fast paths and native code. Each must agree with the plain version in `autodiff.core`."""
