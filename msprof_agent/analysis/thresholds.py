"""Every threshold of the diagnosis of steps, with its reason. `make accuracy` shows what they achieve."""

# What the waits can be trusted for. `rank/waits.py` says what counts as a wait.

PERSISTENCE = 0.1
"""Where compute stops for collectives, the signs of successive chance leads correlate less than this."""
REPLAY_ERROR = 0.05
"""A replay that misses the measured time by more than this share gives no price."""

# What counts as slow.

HEALTHY_SPREAD = 0.01
"""Healthy devices differ for good by about this share, as a standard deviation."""
HOST_SPREAD = 0.05
"""The idle times of healthy ranks differ for good by about this share, as in a real job of eight ranks."""
LEAST_SLOWDOWN = 0.035
"""The least slowdown that is named. It lies between healthy devices and a fault of 5%."""
FALSE_ALARMS = 0.004
"""The share of healthy jobs in which one test may name a rank by chance, however many ranks a job has."""
FEW_STEPS = 3
"""With fewer steps than this, a lasting fault cannot be told from an unlucky step by its repetition."""
ADVISED_STEPS = 8
"""This many steps show a slowdown of 5% in a job with the usual noise."""
BLATANT_SLOWDOWN = 0.10
"""The least slowdown that is named from few steps, or where no kernels show what took longer."""
STALL = 0.04
"""A rank stalls in a step if it takes this share longer than its peers, and far more than the noise."""
STALL_SIGMAS = 4.0
"""Far more is this many standard deviations."""
SPARED_SHARE = 0.15
"""A slow device spares less than this share of the kernels' time: only those that are too short to care."""
FREQUENCY_FALL = 0.03
"""A mean frequency this much below that of the peers is throttling, whichever kernels it lengthens."""
LAUNCH_BOUND = 0.5
"""A device waits for launches if this share of its gaps ends with one that came late."""
LEAST_RANK_COST = 0.005
"""A rank that costs the job less than this share held nobody up, and is not named."""
IDLE_PEERS = 0.03
"""Where healthy ranks idle for this share of the time, the one that waits least for others idles most."""
LEAST_HOST_COST = 0.01
"""There the slow hosts must cost this share by themselves, without any slow device mended."""

# Causes that are nobody's hardware.

LEAST_JOB_COST = 0.03
"""The least cost of a cause that is nobody's hardware. The report's interface promises this."""
UNEVEN_SPREAD = 0.05
"""A kernel is given unequal work if its time varies by this share while that of others is steady."""
WIDEST_JITTER = 0.09
"""If all kernels vary by more than this share, it is the work that varies. In real traces jitter is 3%."""
UNEVEN_SPIKE = 0.4
"""A kernel that is this share longer on some rank in most steps is given unequal work."""
HEAVY_STAGE = 0.05
"""A stage has more work if it computes this share longer than the others, which is past device spread."""

# What slows all ranks alike.

LEAST_OPPORTUNITY = 0.05
"""A smaller share of the step is not worth an engineer's day."""
HOST_BOUND = 0.10
"""Every job idles a little between kernels. From this share on the host sets the pace."""
SMALL_TRANSFER_BYTES = 1 << 20
"""Below about this size a collective's time is latency, not bandwidth."""
