"""`scipy.signal` with derivatives. Filters have rules, and SciPy's own code does the rest."""

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.signal import peaks, spectra, windows  # noqa: F401
from autodiff.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, upfirdn
from autodiff.scipy.signal.recursive import lfilter, sosfilt

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "lfilter", "sosfilt", "upfirdn"]
__getattr__, __dir__ = _fall_through(
    "scipy.signal",
    globals(),
    adapted="""ShortTimeFFT bilinear bode butter cheby1 chirp coherence csd czt decimate detrend dlsim
    fftconvolve filtfilt find_peaks firwin freqs freqz freqz_sos hilbert iirnotch istft lfilter_zi
    lombscargle lsim medfilt medfilt2d oaconvolve peak_prominences peak_widths periodogram resample
    resample_poly savgol_filter sosfilt_zi sosfiltfilt sosfreqz spectrogram stft welch wiener""",
)
