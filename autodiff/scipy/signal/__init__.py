"""`scipy.signal` with derivatives. Filters have rules, and SciPy's own code does the rest."""

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.signal import spectra  # noqa: F401
from autodiff.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, upfirdn
from autodiff.scipy.signal.recursive import lfilter, sosfilt

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "lfilter", "sosfilt", "upfirdn"]
__getattr__, __dir__ = _fall_through(
    "scipy.signal",
    globals(),
    adapted="""butter chirp coherence csd decimate detrend fftconvolve filtfilt firwin freqs freqz freqz_sos
    hilbert istft lfilter_zi medfilt oaconvolve periodogram resample resample_poly savgol_filter sosfilt_zi
    sosfiltfilt sosfreqz spectrogram stft welch wiener""",
)
