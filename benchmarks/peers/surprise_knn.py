"""Surprise's user-based KNNBaseline, on full rating lists."""

import heapq

import surprise

from benchmarks.measure import load_columns, median_milliseconds, timed


def predict_and_recommend(path: str, test_rows: int, queries: list[int], n: int) -> dict:
    """Test on the first `test_rows` ratings and fit on the rest."""
    events = list(zip(*(column.tolist() for column in load_columns(path)), strict=True))
    test, train = events[:test_rows], events[test_rows:]
    dataset = surprise.Dataset(surprise.Reader(rating_scale=(1, 5)))
    trainset = dataset.construct_trainset([(*event, None) for event in train])
    # The measure that Surprise recommends for this algorithm.
    model = surprise.KNNBaseline(sim_options={"name": "pearson_baseline", "user_based": True}, verbose=False)
    fit_seconds, _ = timed(model.fit, trainset)
    predict_seconds, predictions = timed(model.test, test)

    def recommend(raw_user: int) -> list[int]:
        user = trainset.to_inner_uid(raw_user)
        unrated = set(trainset.all_items()) - {item for item, _ in trainset.ur[user]}
        return heapq.nlargest(n, unrated, key=lambda item: model.estimate(user, item)[0])

    return {
        "fit_seconds": fit_seconds,
        "predict_seconds": predict_seconds,
        "rmse": surprise.accuracy.rmse(predictions, verbose=False),
        "recommend_milliseconds": median_milliseconds(recommend, [(user,) for user in queries]),
    }
